//! What can go wrong with a cluster.

pub type Result<T, E = Error> = std::result::Result<T, E>;

const MAX_CAUSE_CHARS: usize = 2000;

/// No message holds a header's value.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What the user gave cannot work: a wrong call.
    #[error("{0}")]
    Usage(String),
    #[error("cannot reach Flink at {url}: {cause}")]
    Unreachable { url: String, cause: String },
    /// The cause is whole, so that secrets can be found in it. It is shortened where it is shown.
    #[error("Flink answered {request} with status {status}: {}", shortened(.cause))]
    Refused { request: String, status: u16, cause: String },
    #[error("the answer to {request} is not what Flink would give: {cause}")]
    Unexpected { request: String, cause: String },
    #[error("{0}")]
    Failed(String),
}

impl From<plimsoll_disk::Error> for Error {
    fn from(error: plimsoll_disk::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl Error {
    /// The HTTP status, if Flink refused a request.
    pub(crate) fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }
}

pub fn shortened(cause: &str) -> String {
    cause.chars().take(MAX_CAUSE_CHARS).collect()
}

/// The message of the innermost exception in a Java stack trace.
pub fn root_cause(trace: &str) -> String {
    let is_frame = |line: &str| {
        let indented = line.starts_with(['\t', ' ']);
        indented && ["at ", "... ", "Suppressed: "].iter().any(|start| line.trim_start().starts_with(start))
    };
    let trace = trace.trim().trim_start_matches("<Exception on server side:").trim_start();
    // The causes of suppressed exceptions are indented, and so are passed over.
    let innermost = trace.rsplit("\nCaused by: ").next().unwrap_or(trace);
    let message = innermost.lines().take_while(|line| !is_frame(line)).collect::<Vec<_>>().join("\n");
    let mut message = message.trim();
    // Flink's own classes say less than their messages. Java's are often half of the sense.
    while let Some((class, rest)) = message.split_once(": ")
        && class.starts_with("org.apache.flink.")
        && !class.contains(' ')
    {
        message = rest;
    }
    message.to_owned()
}

#[cfg(test)]
mod tests {
    use super::root_cause;

    #[test]
    fn a_trace_is_reduced_to_its_innermost_message() {
        let trace = "<Exception on server side:\norg.apache.flink.A: outer\n\tat a.B(B.java:1)\n\
            Caused by: org.apache.flink.B: org.apache.flink.C: no table\ncalled t\n\tat a.C(C.java:2)\n\
            \tSuppressed: java.io.IOException: x\n\tCaused by: java.io.IOException: y\n\t... 3 more\n\n\
            End of exception on server side>";
        assert_eq!(root_cause(trace), "no table\ncalled t");
        assert_eq!(root_cause("Not found: /x"), "Not found: /x");
        let missing = "java.lang.ClassNotFoundException: a.B";
        assert_eq!(root_cause(&format!("{missing}\n\tat a.C(C.java:2)")), missing);
    }
}
