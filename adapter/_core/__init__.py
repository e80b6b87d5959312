"""What every op and backend builds on. Nothing here imports either."""
