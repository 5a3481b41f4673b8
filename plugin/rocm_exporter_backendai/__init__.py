"""The parts of the Backend.AI plugin that need nothing of Backend.AI's. All of it is private."""
