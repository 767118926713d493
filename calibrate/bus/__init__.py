"""Learning the rules of the bus detector from clean logs."""
