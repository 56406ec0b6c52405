"""What the driver does while the roles train: it paces, reports, saves and stops them."""
