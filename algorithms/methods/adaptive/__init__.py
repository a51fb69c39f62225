"""Methods that measure in the log how much pessimism it calls for."""
