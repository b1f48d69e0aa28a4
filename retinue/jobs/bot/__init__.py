"""`retinue bot`: the activities of its workflows, and hosting them."""
