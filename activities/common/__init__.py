"""What the families have in common: declaring a type, allowed hosts, and entries that outlive runs."""
