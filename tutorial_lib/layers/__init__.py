"""The parts that a transformer is made of."""
