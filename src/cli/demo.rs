pub async fn run(_d: std::time::Duration) -> Result<(), super::CliError> {
    Ok(())
}
