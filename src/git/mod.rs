//! Every git call.
