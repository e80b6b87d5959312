"""The user's own work: an op on given operands, run by every library that has it."""
