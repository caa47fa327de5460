"""The layer of experts, from tokens to tokens."""
