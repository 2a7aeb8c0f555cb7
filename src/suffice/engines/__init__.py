"""Chooses the oracle or the value function of a question, and keeps what questions share."""
