"""What the two FraCOs studies share."""
