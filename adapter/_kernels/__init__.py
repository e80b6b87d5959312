"""The code that runs on each kind of device."""
