"""What each kind of answer asserts, claim by claim. Start at `verdict`."""
