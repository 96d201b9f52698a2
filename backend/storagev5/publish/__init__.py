"""The one way in for a change: discipline, precondition, guard, earlier version."""
