"""Soft actor-critics whose pessimism is the disagreement within an ensemble of critics."""
