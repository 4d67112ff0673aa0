"""What the two Dec-Options studies share."""
