"""Reads BMCs through Redfish, live or from a capture. Nothing here changes anything on a BMC but its own session."""
