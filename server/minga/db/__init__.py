"""Tables, connections and the private cluster."""
