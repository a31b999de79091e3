"""The process that owns every slot and all state."""
