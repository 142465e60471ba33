//! Writing a file so that its name never holds a part of it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, ErrorKind};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Output, Result};

/// The place of a regular file, which need not exist yet.
#[derive(Debug)]
pub struct Destination {
    path: PathBuf,
    may_replace: bool,
}

impl Destination {
    /// Fails now if writing is bound to fail later.
    pub fn new(path: &Path) -> Result<Self> {
        match fs::metadata(path) {
            Ok(old) if !old.is_file() => return Err(Error::unsupported("not a regular file")),
            // A rename would replace even a file that is protected from writing.
            Ok(_) => drop(OpenOptions::new().write(true).open(path)?),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error.into()),
        }
        // Write through links, dangling ones too. `metadata` has refused a cycle.
        let mut path = std::path::absolute(path)?;
        while let Ok(link) = fs::read_link(&path) {
            path.pop();
            path.push(link);
        }
        let destination = Self { path, may_replace: true };
        destination.temporary()?;
        Ok(destination)
    }

    /// Makes writing fail if the name is taken by then.
    #[must_use]
    pub fn never_replacing(self) -> Self {
        Self { may_replace: false, ..self }
    }

    /// A file in the same folder, and so on the same file system, that vanishes unless it is persisted.
    fn temporary(&self) -> Result<NamedTempFile> {
        let folder = self.path.parent().unwrap_or(&self.path);
        // Unlike tempfile's own files, this one gets ordinary permissions.
        let create = |path: &Path| File::create_new(path);
        let file = tempfile::Builder::new().prefix(".faltung-").make_in(folder, create);
        Ok(file.map_err(|error| {
            let cause = format!("cannot create a file in {}: {error}", folder.display());
            io::Error::new(error.kind(), cause)
        })?)
    }

    /// Replaces the file with `content`, wholly or not at all.
    pub fn write(&self, content: impl FnOnce(&mut dyn Output) -> Result<()>) -> Result<()> {
        let temporary = self.temporary()?;
        let file = temporary.as_file();
        let old = fs::metadata(&self.path).ok();
        if let Some(old) = &old {
            // Only the superuser may give a file away, so this is no more than an attempt.
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                let _ = fchown(file, None, Some(old.gid()));
                let _ = fchown(file, Some(old.uid()), None);
            }
            file.set_permissions(old.permissions())?;
        }
        let mut out = BufWriter::with_capacity(1 << 16, file);
        content(&mut out)?;
        out.into_inner().map_err(io::IntoInnerError::into_error)?;
        if old.is_some() {
            // Otherwise a power cut could take both the old content and the new.
            file.sync_data()?;
        }
        let persist = if self.may_replace {
            NamedTempFile::persist
        } else {
            NamedTempFile::persist_noclobber
        };
        persist(temporary, &self.path).map_err(|failure| failure.error)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("old");
        fs::write(&path, "old").unwrap();
        let outcome = Destination::new(&path).unwrap().write(|out| {
            out.write_all(&vec![7; 1 << 20])?;
            Err(io::Error::from(ErrorKind::StorageFull).into())
        });
        assert!(outcome.is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
