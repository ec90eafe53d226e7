//! The reconciler against a simulated node.
