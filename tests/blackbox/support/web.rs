//! Just enough HTTP for both ends, on loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::{Value, free_port, parse_lines};

/// `line` is a method and a path.
pub fn try_request(port: u16, line: &str, headers: &[&str], body: &[u8]) -> io::Result<(u16, String)> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let head = format!("{line} HTTP/1.0\r\nContent-Length: {}\r\n{headers}\r\n", body.len());
    // A server that refuses a request may answer before it has read all of it, and then reset the connection.
    let mut reply = Vec::new();
    let _ = (stream.write_all(&[head.as_bytes(), body].concat()), stream.read_to_end(&mut reply));
    let reply = String::from_utf8_lossy(&reply);
    let (head, body) = reply.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((head[9..12].parse().unwrap(), body.into()))
}

#[track_caller]
pub fn request(port: u16, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> (u16, String) {
    try_request(port, line, headers, body.as_ref()).unwrap()
}

#[derive(Clone)]
pub struct Request {
    /// The request line and the headers.
    pub head: String,
    pub body: String,
    /// The body, for one that is not text.
    pub bytes: Vec<u8>,
    pub status: u16,
    lines: usize,
}

/// Keeps every request, with the status that it was given.
pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    is_over: Arc<AtomicBool>,
}

impl Server {
    /// `answer` gives a status line's end with any further headers, and a body.
    pub fn new(mut answer: impl FnMut(&Request) -> (&'static str, String) + Send + 'static) -> Server {
        let listener = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
        let server = Server {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
            is_over: Arc::default(),
        };
        let (requests, is_over) = (server.requests.clone(), server.is_over.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten().take_while(|_| !is_over.load(SeqCst)) {
                let Some(request) = read_request(&stream) else { continue };
                let (status, body) = answer(&request);
                requests.lock().unwrap().push(Request { status: status[..3].parse().unwrap(), ..request });
                let _ = write!(
                    stream,
                    "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                );
            }
        });
        server
    }

    /// Answers 200 while the switch is on, and 503 while it is off, as it is at first.
    pub fn switched() -> (Server, Arc<AtomicBool>) {
        let switch = Arc::new(AtomicBool::new(false));
        let is_up = switch.clone();
        (Server::new(move |_| (if is_up.load(SeqCst) { "200 OK" } else { "503 Down" }, String::new())), switch)
    }

    pub fn healthy() -> Server {
        Server::new(|_| ("200 OK", String::new()))
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// How many events were answered 200.
    pub fn count(&self) -> usize {
        self.requests.lock().unwrap().iter().filter(|request| request.status == 200).map(|request| request.lines).sum()
    }

    pub fn taken(&self) -> Vec<Value> {
        self.requests()
            .iter()
            .filter(|request| request.status == 200)
            .flat_map(|request| parse_lines(&request.body))
            .collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.is_over.store(true, SeqCst);
        let _ = TcpStream::connect(&self.url["http://".len()..]);
    }
}

pub fn read_request(stream: &TcpStream) -> Option<Request> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        reader.read_line(&mut head).ok().filter(|&read| read > 0)?;
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    if head.contains("content-encoding: gzip") {
        let packed = std::mem::take(&mut body);
        flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut body).ok()?;
    } else if head.contains("content-encoding: zstd") {
        body = zstd::decode_all(&body[..]).ok()?;
    }
    Some(Request {
        head,
        lines: memchr::memchr_iter(b'\n', &body).count(),
        body: String::from_utf8_lossy(&body).into(),
        bytes: body,
        status: 0,
    })
}

/// A pipeline from standard input to a sink of this type, whose `err` goes to standard output.
pub fn sending(kind: &str, url: &str, options: &str) -> String {
    format!(
        "sources: {{in: {{type: stdin}}}}
sinks:
  out: {{type: {kind}, from: in, url: '{url}', retry: {{max_backoff: 10ms}}, {options}}}
  dead: {{type: stdout, from: out.err}}"
    )
}
