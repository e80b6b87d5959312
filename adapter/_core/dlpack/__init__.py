"""The DLPack protocol, as a producer and as a consumer."""
