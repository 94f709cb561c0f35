"""A galaxy cluster's model and its hierarchical posterior."""
