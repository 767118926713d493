"""Live links to a bus: SocketCAN, slcan and the other adapters."""
