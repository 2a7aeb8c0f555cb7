"""The searches that rest on a model's form, behind one interface: see `base`."""
