"""What can be measured of a text: the signals that selectors read as columns."""
