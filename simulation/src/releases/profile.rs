//! One value, as two releases declare it.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::units::Version;

/// The older release's.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Old {
    version: Version,
    #[serde(skip)]
    suspended: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct New {
    version: Version,
    #[serde(skip)]
    suspended: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    banned_since: Option<Version>,
}

pub(super) trait Profile:
    std::fmt::Debug + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static
{
    fn of(version: Version) -> Self;

    fn version(&self) -> Version;
}

impl Profile for Old {
    fn of(version: Version) -> Self {
        Self { version, suspended: version % 5 == 4 }
    }

    fn version(&self) -> Version {
        self.version
    }
}

impl Profile for New {
    fn of(version: Version) -> Self {
        let banned_since = (version % 2 == 1).then_some(version);
        Self { version, suspended: Old::of(version).suspended, banned_since }
    }

    fn version(&self) -> Version {
        self.version
    }
}
