//! `faltung ptx`, on the compiled kernels of the virtual machine's own tests.

use std::fs;
use std::process::Command;

use npyz::{AutoSerialize, NpyFile, WriteOptions, WriterBuilder};

const KERNELS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../vm/tests/kernels");

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for name in ["basic.ptx", "faults.ptx", "language.ptx"] {
            folder.write(name, fs::read(format!("{KERNELS}/{name}")).unwrap());
        }
        folder
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn save<T: AutoSerialize>(
        &self,
        name: &str,
        shape: &[u64],
        values: impl IntoIterator<Item = T>,
    ) {
        let mut bytes = Vec::new();
        let mut writer =
            WriteOptions::new().default_dtype().shape(shape).writer(&mut bytes).begin_nd().unwrap();
        writer.extend(values).and_then(|()| writer.finish()).unwrap();
        self.write(name, bytes);
    }

    fn load(&self, name: &str) -> (Vec<u64>, Vec<f32>) {
        let bytes = self.read(name);
        let file = NpyFile::new(&bytes[..]).unwrap();
        (file.shape().into(), file.into_vec().unwrap())
    }

    /// Returns all that it prints.
    fn run(&self, arguments: &str, exit_code: i32) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_faltung"));
        let output =
            command.current_dir(&self.0).arg("ptx").args(arguments.split(' ')).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(exit_code), "{arguments}: {text}");
        text
    }
}

#[test]
fn check_lists_every_kernel_and_fails_if_one_cannot_run() {
    let folder = Folder::new();
    assert!(folder.run("check basic.ptx", 0).contains("twice(8 bytes, 8 bytes, 8 bytes): ok"));
    for (text, message) in [
        (".entry a() {}\n.entry b() { frob; }", "a(): ok\nb(): cannot run: line 2, column 14"),
        ("__global__ void k() {}", "k.ptx: line 1, column 1"),
        ("\x7fELF", "machine code"),
        ("", "no kernels"),
    ] {
        folder.write("k.ptx", text);
        let output = folder.run("check k.ptx", 1);
        assert!(output.contains(message), "{output}");
    }
}

#[test]
fn run_saves_only_the_buffers_that_are_named() {
    let folder = Folder::new();
    folder.save("a.npy", &[2, 2], [1f32, 2.0, 3.0, 4.0]);
    folder.save("side.npy", &[], [2u64]);
    folder
        .run("run basic.ptx transpose --block 32,32 --check a.npy t.npy=empty:f32:2x2 side.npy", 0);
    assert_eq!(folder.load("t.npy"), (vec![2, 2], vec![1.0, 3.0, 2.0, 4.0]));
    folder.run("run basic.ptx add --grid 2 --block 2 t.npy zeros:f32:4 b.npy=a.npy 3u64", 0);
    assert_eq!(folder.load("b.npy").1, [1.0, 3.0, 2.0, 4.0]);
    assert_eq!(folder.load("a.npy").1, [1.0, 2.0, 3.0, 4.0]);
}

#[test]
fn a_fault_is_reported_after_the_output_and_saves_nothing() {
    let folder = Folder::new();
    folder.write("old.npy", "old");
    folder.save("in.npy", &[2], [3i32, 0]);
    let output = folder.run("run language.ptx report --block 2 old.npy=in.npy", 1);
    assert!(output.starts_with("0:    +3|") && output.contains("assertion failed"), "{output}");
    assert_eq!(folder.read("old.npy"), b"old");
    let racy = "run faults.ptx plain_counter --grid 2 --block 64 zeros:i32:1 0u64";
    folder.run(&format!("{racy} -- -1i32"), 0);
    assert!(folder.run(&format!("{racy} 1i32 --check"), 1).contains("data race"));
}

#[test]
fn bad_arguments_are_explained() {
    let folder = Folder::new();
    folder.save("a.npy", &[4], [0f32; 4]);
    let whole = folder.read("a.npy");
    let edited = |from: &str, to: &str| {
        let at = whole.windows(from.len()).position(|part| part == from.as_bytes()).unwrap();
        [&whole[..at], to.as_bytes(), &whole[at + to.len()..]].concat()
    };
    folder.write("short.npy", &whole[..whole.len() - 1]);
    folder.write("big.npy", edited("<f4", ">f4"));
    folder.write("huge.npy", edited("(4,", "(99999, 99999), }"));
    for (argument, message) in [
        ("4", "with its type"),
        ("4u32", "has 4 bytes"),
        ("300u8", "too large"),
        ("zeros:f8:4", "the type must be"),
        ("zeros:f32:99999999999x99999999999", "4 GiB"),
        ("empty:f32:4 --check", "uninitialised"),
        ("x.npy=4u64", "only a buffer"),
        ("nowhere/x.npy=a.npy", "cannot create"),
        ("missing.npy", "missing.npy"),
        ("short.npy", "15 of its 16 bytes"),
        ("big.npy", "little-endian"),
        ("huge.npy", "4 GiB"),
    ] {
        let output = folder.run(&format!("run basic.ptx twice --block 4 {argument} a.npy 4u64"), 1);
        assert!(output.contains(message), "{output}");
    }
}

#[test]
fn emitted_kernels_pass_the_check() {
    let folder = Folder::new();
    let text = folder.run("emit --gaussian 1 --dtype u8 --channels 3 --arch sm_75", 0);
    assert!(text.contains(".target sm_75"));
    folder.write("blur.ptx", text);
    folder.run("check blur.ptx", 0);
    let several = "emit --gaussian 100 --method fft";
    assert!(folder.run(several, 1).contains("--out-dir"));
    let paths = folder.run(&format!("{several} --out-dir kernels"), 0);
    assert!(paths.lines().count() > 1);
    paths.lines().for_each(|path| _ = folder.run(&format!("check {path}"), 0));
}
