"""A JSON schema of KubeRay's RayJob, since no package carries one.

It states the field names, types, enums and required fields that the CRDs of ray-project/kuberay give a RayJob's spec at
commit 12cb11e48d1a375a19b771ec53c3b0023d189d4e (`jobTemplate` in ray.io_raycronjobs.yaml, which is that same type).
A pod's spec is left to Kubernetes' own schema. Parts that rayjob.yaml does not use, such as `headService` and
`deletionStrategy`, are refused until they are described here.
"""

TEXT, FLAG, NUMBER = {"type": "string"}, {"type": "boolean"}, {"type": "number"}
INT32 = {"type": "integer", "minimum": -(2**31), "maximum": 2**31 - 1}
TEXT_BY_NAME = {"type": "object", "additionalProperties": TEXT}


def record(*required, **fields):
    return {"type": "object", "properties": fields, "required": list(required), "additionalProperties": False}


def one_of(*values):
    return {"enum": list(values)}


def list_of(item):
    return {"type": "array", "items": item}


METADATA = record(name=TEXT, namespace=TEXT, labels=TEXT_BY_NAME, annotations=TEXT_BY_NAME, finalizers=list_of(TEXT))
POD = record(metadata=METADATA, spec={"type": "object", "required": ["containers"]})
MANAGER = one_of("ray.io/kuberay-operator", "kueue.x-k8s.io/multikueue")
GROUP = {"template": POD, "rayStartParams": TEXT_BY_NAME, "resources": TEXT_BY_NAME, "labels": TEXT_BY_NAME}

HEAD_GROUP = record(
    "template",
    **GROUP,
    enableIngress=FLAG,
    serviceType=one_of("ClusterIP", "NodePort", "LoadBalancer", "ExternalName"),  # Kubernetes'; the CRD takes any text
)
WORKER_GROUP = record(
    *("groupName", "minReplicas", "maxReplicas", "template"),
    **GROUP,
    groupName=TEXT,
    replicas=INT32,
    minReplicas=INT32,
    maxReplicas=INT32,
    numOfHosts=INT32,
    idleTimeoutSeconds=INT32,
    scaleStrategy=record(workersToDelete=list_of(TEXT)),
    suspend=FLAG,
)
RAY_CLUSTER = record(
    "headGroupSpec",
    headGroupSpec=HEAD_GROUP,
    workerGroupSpecs=list_of(WORKER_GROUP),
    rayVersion=TEXT,
    authOptions=record(mode=one_of("token", "disabled")),
    enableInTreeAutoscaling=FLAG,
    autoscalerOptions=record(
        version=one_of("v1", "v2"),
        upscalingMode=one_of("Default", "Aggressive", "Conservative"),
        idleTimeoutSeconds=INT32,
        image=TEXT,
        imagePullPolicy=TEXT,
    ),
    headServiceAnnotations=TEXT_BY_NAME,
    upgradeStrategy=record(type=one_of("Recreate", "None")),
    managedBy=MANAGER,
    suspend=FLAG,
)
RAY_JOB = record(
    *("apiVersion", "kind", "metadata", "spec"),
    apiVersion=one_of("ray.io/v1"),
    kind=one_of("RayJob"),
    metadata=METADATA,
    spec=record(
        entrypoint=TEXT,
        entrypointNumCpus=NUMBER,
        entrypointNumGpus=NUMBER,
        entrypointResources=TEXT,
        runtimeEnvYAML=TEXT,
        jobId=TEXT,
        metadata=TEXT_BY_NAME,
        rayClusterSpec=RAY_CLUSTER,
        clusterSelector=TEXT_BY_NAME,
        submissionMode=TEXT,
        submitterConfig=record(backoffLimit=INT32),
        submitterPodTemplate=POD,
        shutdownAfterJobFinishes=FLAG,
        ttlSecondsAfterFinished=INT32,
        activeDeadlineSeconds=INT32,
        backoffLimit=INT32,
        managedBy=MANAGER,
        suspend=FLAG,
    ),
)
