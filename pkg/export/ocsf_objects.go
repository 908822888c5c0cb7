package export

import "github.com/papd/papd/pkg/event"

// An enum is one value of an OCSF enumeration, which is written as an id and a caption.
type enum struct {
	id   int
	name string
}

// An ocsfEvent has the attributes of every class that papd uses. Most of OCSF's
// objects are invalid when they are empty, so the empty ones are left out.
type ocsfEvent struct {
	Time         int64  `json:"time"`
	StartTime    int64  `json:"start_time,omitzero"`
	EndTime      int64  `json:"end_time,omitzero"`
	ClassUID     int    `json:"class_uid"`
	ClassName    string `json:"class_name"`
	CategoryUID  int    `json:"category_uid"`
	CategoryName string `json:"category_name"`
	ActivityID   int    `json:"activity_id"`
	ActivityName string `json:"activity_name"`
	TypeUID      int    `json:"type_uid"`
	TypeName     string `json:"type_name"`
	Message      string `json:"message"`
	Count        uint64 `json:"count"`

	SeverityID    int    `json:"severity_id"`
	Severity      string `json:"severity"`
	StatusID      int    `json:"status_id"`
	Status        string `json:"status"`
	StatusCode    string `json:"status_code,omitzero"`
	StatusDetail  string `json:"status_detail,omitzero"`
	ActionID      int    `json:"action_id"`
	Action        string `json:"action"`
	DispositionID int    `json:"disposition_id"`
	Disposition   string `json:"disposition"`
	IsAlert       bool   `json:"is_alert"`

	Actor    actor    `json:"actor"`
	Policy   named    `json:"policy,omitzero"`
	Rule     named    `json:"firewall_rule,omitzero"`
	Device   device   `json:"device"`
	Metadata metadata `json:"metadata"`

	Source       *endpoint     `json:"src_endpoint,omitzero"`
	Destination  *endpoint     `json:"dst_endpoint,omitzero"`
	Connection   *connection   `json:"connection_info,omitzero"`
	AppProtocol  string        `json:"app_protocol_name,omitzero"`
	Traffic      *traffic      `json:"traffic,omitzero"`
	Query        *dnsQuery     `json:"query,omitzero"`
	HTTPRequest  *httpRequest  `json:"http_request,omitzero"`
	HTTPResponse *httpResponse `json:"http_response,omitzero"`
	API          *api          `json:"api,omitzero"`
	Trace        *named        `json:"trace,omitzero"`
	Resources    []resource    `json:"resources,omitzero"`
	User         *named        `json:"user,omitzero"`
	Session      *session      `json:"session,omitzero"`
	Service      *named        `json:"service,omitzero"`
	Privileges   []string      `json:"privileges,omitzero"`
	Entity       *entity       `json:"entity,omitzero"`
	EntityResult *entity       `json:"entity_result,omitzero"`
	Comment      string        `json:"comment,omitzero"`
	App          *named        `json:"app,omitzero"`
	LogName      string        `json:"log_name,omitzero"`
}

// A named is any object of which papd gives only a name or an id.
type named struct {
	Name string `json:"name,omitzero"`
	UID  string `json:"uid,omitzero"`
}

type metadata struct {
	Version        string   `json:"version"`
	Product        product  `json:"product"`
	Profiles       []string `json:"profiles"`
	LogName        string   `json:"log_name"`
	LogVersion     string   `json:"log_version,omitzero"`
	UID            string   `json:"uid,omitzero"`
	Sequence       uint64   `json:"sequence,omitzero"`
	EventCode      string   `json:"event_code,omitzero"`
	CorrelationUID string   `json:"correlation_uid,omitzero"`
	TenantUID      string   `json:"tenant_uid,omitzero"`
	Labels         []string `json:"labels,omitzero"`
}

type product struct {
	Name    string `json:"name"`
	Vendor  string `json:"vendor_name"`
	Feature named  `json:"feature,omitzero"`
}

type device struct {
	Hostname string `json:"hostname"`
	TypeID   int    `json:"type_id"`
	Type     string `json:"type"`
}

type actor struct {
	User    named         `json:"user,omitzero"`
	AppName string        `json:"app_name"`
	Session session       `json:"session,omitzero"`
	Process event.Process `json:"process,omitzero"`
}

type session struct {
	UID           string `json:"uid,omitzero"`
	CredentialUID string `json:"credential_uid,omitzero"`
}

type endpoint struct {
	Hostname string `json:"hostname,omitzero"`
	IP       string `json:"ip,omitzero"`
	Port     uint16 `json:"port,omitzero"`
	Instance string `json:"instance_uid,omitzero"`
}

type connection struct {
	DirectionID int    `json:"direction_id"`
	Direction   string `json:"direction"`
	Protocol    string `json:"protocol_name,omitzero"`
	Number      uint8  `json:"protocol_num,omitzero"`
}

type traffic struct {
	Out int64 `json:"bytes_out"`
	In  int64 `json:"bytes_in"`
}

type dnsQuery struct {
	Hostname string `json:"hostname"`
}

type httpRequest struct {
	UID       string  `json:"uid,omitzero"`
	Method    string  `json:"http_method,omitzero"`
	URL       httpURL `json:"url,omitzero"`
	UserAgent string  `json:"user_agent,omitzero"`
}

type httpURL struct {
	Text     string `json:"url_string"`
	Scheme   string `json:"scheme,omitzero"`
	Hostname string `json:"hostname,omitzero"`
	Port     uint16 `json:"port,omitzero"`
	Path     string `json:"path,omitzero"`
}

type httpResponse struct {
	Code int `json:"code"`
}

type api struct {
	Operation string `json:"operation"`
	Service   named  `json:"service,omitzero"`
	Request   named  `json:"request,omitzero"`
}

type resource struct {
	Name string `json:"name"`
	Type string `json:"type,omitzero"`
}

type entity struct {
	Name    string `json:"name"`
	TypeID  int    `json:"type_id"`
	Type    string `json:"type"`
	Version string `json:"version,omitzero"`
	Owner   named  `json:"user,omitzero"`
}
