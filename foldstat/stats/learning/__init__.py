"""Predictive models, feature scaling and feature selection."""
