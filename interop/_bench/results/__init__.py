"""What a run has found, and the forms in which it is shown and stored."""
