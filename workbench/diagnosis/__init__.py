"""An application's traffic: what was sent, what is wrong with it, and whose fault that is."""
