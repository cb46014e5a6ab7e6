"""Which predictions to accept, and which rows to label next."""
