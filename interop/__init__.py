"""Where the adapter meets other frameworks: a decoder for their models, and the command line."""
