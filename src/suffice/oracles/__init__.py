"""Can the prediction change inside this box, and where? One answer for each form of model."""
