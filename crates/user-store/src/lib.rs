//! Users, credentials, groups, scopes, reservations, pattern grants and namespaces.
//!
//! [`Users`] is the service. It serves reads from an immutable [`Directory`] in memory, checks passwords and tokens
//! for login modules, and makes each [`Draft`] of changes durable before it puts it in force. It validates data, and
//! knows nothing of who may change what.
//!
//! Underneath is a [`UserStore`]: [`SledStore`], [`FileStore`], or your own.

mod checker;
mod directory;
mod disk_reserve;
mod draft;
mod durable;
mod entries;
mod error;
mod expressions;
mod file;
mod grants;
mod hash;
mod limits;
mod login;
mod name_ends;
mod password;
mod pool;
mod random;
mod record;
mod scopes;
mod sled_store;
mod snapshot;
mod store;
mod time;
mod token;
#[doc(hidden)]
pub mod toml_text;
mod user;
mod users;
mod validate;
mod writer;

pub use directory::Directory;
pub use draft::Draft;
pub use durable::replace as replace_file;
#[doc(hidden)]
pub use entries::Entries;
pub use error::Error;
pub use file::FileStore;
pub use hash::PasswordHash;
pub use password::{MAX_PASSWORD_BYTES, Password};
pub use random::random_password;
pub use record::{Group, Namespace, Outsider, Record, Reservation};
pub use scopes::Scopes;
pub use sled_store::SledStore;
pub use snapshot::Snapshot;
pub use store::{Change, UserStore};
pub use token::Token;
pub use user::{Permission, TopicPermission, User};
pub use users::Users;
