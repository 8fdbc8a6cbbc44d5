"""Results as files: tables for spreadsheets, the winners for programs, and a page for people."""
