"""The time and memory of every public function and command, beside the peers."""
