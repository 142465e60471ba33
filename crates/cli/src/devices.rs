//! `faltung devices`

pub fn run() -> anyhow::Result<()> {
    for (device, description) in faltung::devices() {
        crate::print(format!("{:<8}{description}", device.to_string()))?;
    }
    Ok(())
}
