"""Forwarding alerts from the bus to PagerDuty and Slack."""
