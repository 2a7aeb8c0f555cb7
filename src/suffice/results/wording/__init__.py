"""The parts of sentences that answers share."""
