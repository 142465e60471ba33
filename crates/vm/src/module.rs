//! A parsed module and its kernels.

use std::fmt;
use std::sync::Arc;

use crate::decode::{self, Global};
use crate::error::{Error, LineTable, Problem, Source, SourceError};
use crate::launch::{Argument, Dim3, Launch};
use crate::program::Program;
use crate::{limits, syntax};

/// PTX text, decoded and ready to run on any number of machines. Clones are cheap.
#[derive(Debug, Clone)]
pub struct Module {
    kernels: Arc<[Kernel]>,
    pub(crate) image: Arc<Image>,
}

/// What the kernels of a module share.
#[derive(Debug)]
pub(crate) struct Image {
    pub source: Source,
    pub lines: LineTable,
    pub globals: Vec<Global>,
}

impl Module {
    /// Parses and decodes PTX. An instruction that cannot run disables only the kernels that contain or
    /// call it: see [`Kernel::unsupported`].
    pub fn parse(text: &str) -> Result<Self, Error> {
        if text.len() > limits::SOURCE_BYTES {
            let message = format!(
                "the text has {} bytes, and the limit is {}",
                text.len(),
                limits::SOURCE_BYTES
            );
            return Err(Source::new("").error(Problem { at: 0, message }).into());
        }
        let source = Source::new(text);
        let unit = syntax::parse(text).map_err(|problem| source.error(problem))?;
        let decoded = decode::module(&unit).map_err(|problem| source.error(problem))?;
        let image = Arc::new(Image { source, lines: unit.lines.clone(), globals: decoded.globals });
        let kernels = decoded.kernels.into_iter().map(|(function, parameters, program)| Kernel {
            name: function.name.to_owned(),
            parameters,
            largest_block: function.largest_block.map(Dim3),
            required_block: function.required_block.map(Dim3),
            program: program.map_err(|problem| image.source.error(problem)),
            image: image.clone(),
        });
        Ok(Self { kernels: kernels.collect(), image })
    }

    /// The kernels, in the order of the text.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// The kernel with this name, as the PTX spells it.
    pub fn kernel(&self, name: &str) -> Result<&Kernel, Error> {
        self.kernels.iter().find(|kernel| kernel.name == name).ok_or_else(|| {
            let names: Vec<_> = self.kernels.iter().map(Kernel::name).collect();
            Error::NotFound(format!(
                "no kernel is named `{name}`; the module has [{}]",
                names.join(", ")
            ))
        })
    }
}

/// One parameter of a kernel.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parameter {
    /// Its name in the PTX.
    pub name: String,
    /// The size that its argument must have.
    pub bytes: u32,
    pub(crate) offset: u32,
}

/// An entry point of a [`Module`].
pub struct Kernel {
    name: String,
    parameters: Vec<Parameter>,
    largest_block: Option<Dim3>,
    required_block: Option<Dim3>,
    program: Result<Program, SourceError>,
    pub(crate) image: Arc<Image>,
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel")
            .field("name", &self.name)
            .field("parameters", &self.parameters)
            .finish_non_exhaustive()
    }
}

impl Kernel {
    /// Its name in the PTX.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its parameters, in order.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// Why it cannot run, if it cannot.
    pub fn unsupported(&self) -> Option<&SourceError> {
        self.program.as_ref().err()
    }

    pub(crate) fn program(&self) -> Result<&Program, Error> {
        self.program.as_ref().map_err(|reason| Error::Unsupported {
            kernel: self.name.clone(),
            reason: reason.clone(),
        })
    }

    /// Refuses what a driver would refuse.
    pub(crate) fn validate(&self, launch: &Launch, arguments: &[Argument]) -> Result<(), Error> {
        let refuse = |why: String| Err(Error::Launch(format!("kernel `{}`: {why}", self.name)));
        let shared =
            u64::from(self.program()?.static_shared_bytes) + u64::from(launch.shared_bytes);
        for (what, extents, most) in
            [("grid", launch.grid.0, limits::GRID), ("block", launch.block.0, limits::BLOCK)]
        {
            if extents.iter().zip(most).any(|(extent, most)| !(1..=most).contains(extent)) {
                return refuse(format!(
                    "the {what} is {extents:?}, but must be from [1, 1, 1] to {most:?}"
                ));
            }
        }
        let most =
            self.largest_block.map_or(u64::MAX, Dim3::count).min(limits::BLOCK_THREADS.into());
        if launch.block.count() > most {
            return refuse(format!(
                "a block has {} threads, and the limit is {most}",
                launch.block.count()
            ));
        }
        if let Some(required) = self.required_block.filter(|&required| required != launch.block) {
            return refuse(format!(
                "the block is {:?}, but `.reqntid` asks for {:?}",
                launch.block.0, required.0
            ));
        }
        if shared > limits::SHARED_BYTES.into() {
            return refuse(format!(
                "a block needs {shared} bytes of shared memory, and the limit is {}",
                limits::SHARED_BYTES
            ));
        }
        if launch.grid.count() > launch.steps {
            return refuse(format!(
                "{} blocks cannot finish in a budget of {} steps",
                launch.grid.count(),
                launch.steps
            ));
        }
        if arguments.len() != self.parameters.len() {
            return refuse(format!(
                "it takes {} arguments, but got {}",
                self.parameters.len(),
                arguments.len()
            ));
        }
        for (index, (Argument(given), Parameter { name, bytes, .. })) in
            arguments.iter().zip(&self.parameters).enumerate()
        {
            if given.len() != *bytes as usize {
                return refuse(format!(
                    "argument {index} has {} bytes, but `{name}` takes {bytes}",
                    given.len()
                ));
            }
        }
        Ok(())
    }
}
