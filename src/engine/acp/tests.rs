//! The client against recorded and invented messages.
