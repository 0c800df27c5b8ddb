"""LSF's accounting file, `lsb.acct`: finished jobs as records and as APEL messages."""
