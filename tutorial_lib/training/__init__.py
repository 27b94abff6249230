"""Training, scoring and saving models."""
