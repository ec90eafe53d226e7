//! Actions on a whole job. They need no access to a node, and work with a token that can only deploy.

mod stop;

pub use self::stop::JobStop;
