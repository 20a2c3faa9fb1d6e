"""Policies: when to abstain and which classes to offer, with what can be promised of them."""
