/// Why a call failed. Each message names the cause and the numbers involved.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The arguments do not describe a computation, or exceed a stated limit.
    #[error("{0}")]
    Invalid(String),
    /// The host or the device could not supply the memory.
    #[error("out of memory: {0}")]
    OutOfMemory(String),
    /// The device is missing or reported a fault.
    #[error("{0}")]
    Device(String),
    /// The caller ended a run early, so only part of the output is written.
    #[error("the run was interrupted")]
    Interrupted,
}

/// The result of any fallible call in faltung.
pub type Result<T> = std::result::Result<T, Error>;

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if $condition {
        } else {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}

/// Looks `name` up in `choices`, or says what would have been accepted.
pub(crate) fn choose<T: Copy>(what: &str, name: &str, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|&(known, _)| known).collect();
        Error::Invalid(format!("unknown {what} {name:?}: use one of {}", names.join(", ")))
    })
}
