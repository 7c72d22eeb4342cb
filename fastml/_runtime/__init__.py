"""What all estimators share: threads, input checks, memory limits and the fit protocol."""
