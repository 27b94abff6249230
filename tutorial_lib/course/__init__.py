"""Tools for the lessons. No model code imports these."""
