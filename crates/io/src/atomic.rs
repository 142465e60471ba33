//! Writing a file so that its name never holds a part of it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tempfile::{NamedTempFile, TempPath};

use crate::{Error, Output, Result};

/// The place of a regular file, which need not exist yet.
#[derive(Debug)]
pub struct Destination {
    path: PathBuf,
    may_replace: bool,
    /// Proves that the folder can be written to, and serves the first write.
    first: Mutex<Option<Draft>>,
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
        Ok(Self { first: Mutex::new(Some(Draft::beside(&path)?)), path, may_replace: true })
    }

    /// Makes writing fail if the name is taken by then.
    #[must_use]
    pub fn never_replacing(self) -> Self {
        Self { may_replace: false, ..self }
    }

    /// Replaces the file with `content`, wholly or not at all.
    pub fn write(&self, content: impl FnOnce(&mut dyn Output) -> Result<()>) -> Result<()> {
        let first = self.first.lock().ok().and_then(|mut first| first.take());
        let draft = first.map_or_else(|| Draft::beside(&self.path), Ok)?;
        let file = &draft.file;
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
        Ok(draft.publish(&self.path, self.may_replace)?)
    }
}

/// A file in its destination's folder, and so on the same file system, that vanishes unless it is published.
#[derive(Debug)]
struct Draft {
    file: File,
    /// Where Linux allows it there is none, so that even a killed process leaves nothing behind.
    name: Option<TempPath>,
}

impl Draft {
    fn beside(path: &Path) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let Some(file) = nameless::create(folder_of(path)) {
            return Ok(Self { file, name: None });
        }
        // Unlike tempfile's own files, this one gets ordinary permissions.
        let (file, name) = hidden_beside(path, |name| File::create_new(name))?;
        Ok(Self { file, name: Some(name) })
    }

    fn publish(self, path: &Path, may_replace: bool) -> io::Result<()> {
        let name = match self.name {
            #[cfg(target_os = "linux")]
            None => match nameless::link(&self.file, path) {
                // Only a rename can take a name over.
                Err(error) if may_replace && error.kind() == ErrorKind::AlreadyExists => {
                    hidden_beside(path, |name| nameless::link(&self.file, name))?.1
                }
                outcome => return outcome,
            },
            name => name.expect("only Linux has nameless files"),
        };
        Ok(if may_replace { name.persist(path) } else { name.persist_noclobber(path) }?)
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn hidden_beside<T>(
    path: &Path,
    create: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<(T, TempPath)> {
    let made = tempfile::Builder::new().prefix(".faltung-").make_in(folder_of(path), create);
    made.map(NamedTempFile::into_parts).map_err(|error| {
        let cause = format!("cannot create a file in {}: {error}", folder_of(path).display());
        io::Error::new(error.kind(), cause)
    })
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::fs::File;
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

    /// `None` on a file system that has no such files, as NFS and FAT, and without `/proc`.
    pub fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = open(folder, flags, Mode::from_raw_mode(0o666)).ok()?.into();
        alias(&file).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> std::io::Result<()> {
        Ok(linkat(CWD, alias(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn alias(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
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
            if cfg!(target_os = "linux") {
                assert_eq!(fs::read_dir(&folder)?.count(), 1, "a kill now would leave a file");
            }
            Err(io::Error::from(ErrorKind::StorageFull).into())
        });
        assert!(outcome.is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_name_that_is_taken_meanwhile_is_replaced_only_if_that_is_allowed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new");
        let [bold, careful] = [(); 2].map(|()| Destination::new(&path).unwrap());
        fs::write(&path, "other").unwrap();
        assert!(careful.never_replacing().write(|_| Ok(())).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"other");
        for content in ["first", "second"] {
            bold.write(|out| Ok(out.write_all(content.as_bytes())?)).unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), content);
        }
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
